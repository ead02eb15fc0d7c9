"""Importing this registers the `torch.distributed` backend "wiresum".

Where the package is installed, `import torch` does so too, unless TORCH_DEVICE_BACKEND_AUTOLOAD=0.
"""

from .._autoload import register as _register

_register()
