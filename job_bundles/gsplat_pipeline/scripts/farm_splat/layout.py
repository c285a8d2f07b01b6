"""What the steps hand each other in the output folder, and the sizes that they agree on."""

FRAMES = "frames"
DATASET = "dataset"
PROBLEM = "problem.txt"
SPLAT = "splat.ply"
VIEWER = "viewer.html"
CURVES = "curves.jsonl"

LEAST_IMAGES = 6
MOST_IMAGES = 2000
# The longer side of an image, in pixels.
FULL_SIDE = 1600
PREVIEW_SIDE = 128
