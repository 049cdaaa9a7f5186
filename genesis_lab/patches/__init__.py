"""The patches, grouped by subject. `catalogue.registry` finds them by file name, at any depth.

    NAME.py         One mechanism. `PATCHES` is the tuple of its declarations.
    NAME_demo.py    Shows the fault or cost that NAME.py addresses, without a server. A declaration
                    names one of its functions as `demo`. The registry skips the module.
    NAME_grid.py    Makes the kernel that NAME.py launches tunable. `KERNEL` is its `Kernel` class.
    _NAME.py        A helper, or a package of helpers. The registry skips it.

Listing patches imports every NAME.py and its demo, and must import neither torch nor vLLM. Those
two files therefore import them only inside functions, or under `TYPE_CHECKING`. Code that needs
them at the top of a module goes in a helper. A grid may import torch at the top.
"""
