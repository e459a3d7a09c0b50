"""The local decision model: a frozen sentence encoder, and a small classifier for each question.

Nothing is imported here, so that reading `settings` does not load ONNX Runtime.
"""
