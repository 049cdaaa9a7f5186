"""One module a mechanism, with its declarations in `PATCHES`.

Listing patches imports these modules, so they import vLLM only inside `install`. Code that must
import it at the top goes in a module whose name starts with an underscore.
"""
