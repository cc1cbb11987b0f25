python pretrain_gpt.py --num-layers 6 --hidden-size 256 --num-attention-heads 4 --vocab-size 1024 \
  --seq-length 128 --global-batch-size 16 --micro-batch-size 1 \
  --window-size 31,0 --window-attn-skip-freq '([1]*2+[0])*2' \
  --num-experts 4 --moe-layer-freq '[0,1]*3'
