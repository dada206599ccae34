"""The kernel SVM in its dual, by sequential minimal optimisation (SMO) on working sets."""
