"""The presets: names that switch on a group of patches."""

# Exact patches only.
RECOMMENDED = "recommended"
# Adds the lossy patches whose cost is measured.
FAST = "fast"
# Each preset includes the patches of those before it.
PRESETS = (RECOMMENDED, FAST)
