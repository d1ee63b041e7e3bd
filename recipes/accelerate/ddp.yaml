# One machine with 8 GPUs. For more, pass --num_machines, --num_processes, --machine_rank and --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"  # The run takes bf16 where the hardware has it; --bf16 and --fp16 overrule that.
num_machines: 1
num_processes: 8
