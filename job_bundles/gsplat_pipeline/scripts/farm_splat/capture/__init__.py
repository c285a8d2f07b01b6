"""From a video or photos to images with cameras. It needs no PyTorch."""
