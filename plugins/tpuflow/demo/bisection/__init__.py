"""`tpuflow demo --bisect`: a nightly finds that it is slower, and names the commit."""
