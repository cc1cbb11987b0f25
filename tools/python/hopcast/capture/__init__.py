"""Records one steady step of a PyTorch training script, with no GPU. docs/capture.md is its manual.

python -m hopcast.capture --ranks 512 --output run/ train.py --its --own --flags
"""
