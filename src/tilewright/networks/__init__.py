"""A quantized model's operators and their integer rules, which are TensorFlow Lite's and gemmlowp's."""
