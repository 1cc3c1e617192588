"""The chance that a user clicks an item once it is shown. Nothing here needs torch."""
