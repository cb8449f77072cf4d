"""Cases from a user's model: one for each node that a layer covers."""
