"""Pretrained models that give one state an utterance: sentence encoders and causal language models."""
