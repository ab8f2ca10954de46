"""Turns a trained model into a small, quantized, verified TFLite file."""
