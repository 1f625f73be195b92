"""Head pose from five feature sets and a perceptron (Anishchenko, Labantcev and Shepelev)."""
