# As ddp.yaml, with weights, gradients and optimiser state sharded.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: "no"  # The run takes bf16 where the hardware has it; --bf16 and --fp16 overrule that.
num_machines: 1
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_transformer_layer_cls_to_wrap: UnpaddedBlock
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT
