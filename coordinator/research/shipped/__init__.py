"""Builds the model that ships for waveform meters, and measures it. docs/first-day.md gives the method."""

from coordinator.research.shipped.fitting import build, fit_classifier, fit_prior, fit_priors
from coordinator.research.shipped.material import Material

__all__ = ["Material", "build", "fit_classifier", "fit_prior", "fit_priors"]
