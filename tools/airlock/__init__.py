"""Builds, boots and inspects the Airlock kernel."""

VERSION = "0.1.0"
