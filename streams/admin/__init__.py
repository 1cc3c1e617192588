"""What commands may ask of a shop, whichever driver runs it."""
