# From the checkout: conda env create -f environment.yml
name: earthshine
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
  - pip:
      - --editable .[dev]
