"""What a run stores: the device, the records and the folder that holds them."""
