// Where a word of weights lies within one step of a packed panel: line after line, each with a word
// for every column. For tensor cores, four lines at a time are instead laid out `by_lane`, so that
// a warp loads 512 consecutive bytes: [vector][lane][4 columns], with the lanes as in mma.h.

INLINE uint place_in_step(uint line, uint column, uint panel_width, bool by_lane) {
  if (!by_lane) return line * panel_width + column;
  // The instruction then gives each lane the sums of 8 adjacent columns for each of its vectors.
  uint run = panel_width / 4, vector = column % run / 8;
  uint lane = (column / run * 2 + column % 8 / 4) * 4 + line % 4;
  return line / 4 * 4 * panel_width + (vector * 32 + lane) * 4 + column % 4;
}
