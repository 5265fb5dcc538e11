"""A model folder and its encoder, applied to images and scenes."""
