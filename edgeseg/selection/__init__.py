"""The selection of the images to label next."""
