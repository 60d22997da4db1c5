"""Many runs of one workload: what-if runs, sweeps and tuning."""
