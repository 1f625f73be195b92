"""Head pose from five feature sets and a perceptron (Anishchenko, Labantcev and Shepelev)."""

FEATURES = ("angles", "hog", "mhog", "chog", "cmhog")  # here, as `--help` lists them and must not load NumPy
