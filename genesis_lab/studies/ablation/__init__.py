"""The ablation: what each patch or setting does to speed, and whether the output stays right."""
