# Two CPU processes. Accelerate starts several only as MULTI_GPU; without a GPU they connect through gloo.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"
num_machines: 1
num_processes: 2
