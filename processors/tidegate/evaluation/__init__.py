"""The experiment behind `tidegate eval`. The command and its results.json are the interface."""
