#!/bin/bash
export NCCL_ALGO="allreduce:tree;allgather:^pat"
NCCL_PROTO=LL,Simple
ARGS="--swiglu --normalization RMSNorm"
torchrun pretrain.py $ARGS \
  --num-layers 8 \
  --hidden-size 1024 \
  --ffn-hidden-size 4096 \
  --num-attention-heads 16 \
  --group-query-attention \
  --num-query-groups 8 \
  --vocab-size 32000 \
  --max-position-embeddings 2048 \
  --seq-length 2048 \
  --micro-batch-size 1 \
  --global-batch-size=64 \
  --tensor-model-parallel-size 2 \
  --pipeline-model-parallel-size 2 \
  --num-layers-per-virtual-pipeline-stage 2 \
  --recompute-granularity selective \
  --use-distributed-optimizer \
  --bf16
