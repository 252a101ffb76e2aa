import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import reinforce

# A fused multiply-add rounds differently, so results would depend on the processor.
flags = [] if sys.platform == "win32" else ["-O3", "-ffp-contract=off"]
setup(
    ext_modules=cythonize(
        Extension("elephant._kernel", ["elephant/_kernel.pyx"], extra_compile_args=flags),
        include_path=[str(Path(reinforce.__file__).parents[1])],  # an editable install is not on sys.path
        compiler_directives={"language_level": 3, "cdivision": True},
    )
)
