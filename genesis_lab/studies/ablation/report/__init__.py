"""An ablation's sentences, tables and figures."""
