# All packages come from PyPI, as torch and Triton do. torch loads the system's C++ library, which can be
# too old for conda's builds of matplotlib and SciPy.
name: kernel-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - -c constraints.txt
      - -e .[dev]
