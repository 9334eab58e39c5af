import os

os.environ["HF_HUB_OFFLINE"] = "1"  # every model here is made from a configuration
