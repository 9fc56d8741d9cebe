"""Builds, boots and inspects the Airlock kernel."""
