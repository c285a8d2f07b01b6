"""The folder through which a trial's hooks and the runtime talk. Stored runs hold its saves."""

PACKAGE = "cuda_farm_hooks"  # this one's name in a program's Python
FOLDER_VARIABLE = "CUDA_FARM_HOOKS"
# Holds the pid of the Python process that no other Python process of the program started.
MAIN_VARIABLE = "CUDA_FARM_MAIN"
NODES_VARIABLE = "CUDA_FARM_NODES"  # their number, where a program has several
SLURM_VARIABLE = "CUDA_FARM_SLURM"  # set for a batch script
# Of the saves. They hold pickles, so renaming a class that a hook saves changes it too.
FORMAT = 1

# The runtime writes these.
SETTINGS = "settings.json"
NOTICE = "notice"  # asks each training to save, and then to wait for its SIGTERM
UPLOAD_RATE = "upload-rate"  # in bytes a second
# The files of a script that refuses to start beside them, and where each belongs.
WITHHELD, WITHHELD_PLACES = "withheld", "withheld.json"

# The hooks write these. A save is a folder of SAVES, which appears whole and never changes.
SAVES, DRAFTS, CLAIMS = "saves", "drafts", "claims"
ABOUT = "about.json"  # in a save
EVENTS = "events.jsonl"

# The kinds of event.
BEGAN = "began"  # a training that will heed a notice
ENDED = "ended"
LOADING = "loading"
CONTINUED = "continued"
STARTED_CLEAN = "started clean"
STEPPED_ASIDE = "stepped aside"
CANNOT_SAVE = "cannot save"
STOPPED = "stopped"  # between two steps, for a notice or a SIGTERM
SPEED_UP = "speed-up"  # what was sped up, or why it wasn't
TERMINATED = "terminated"  # the program's own handler got a SIGTERM
