. /work/scratch/env.sh; cd /work/scratch
PYTHONPATH=$(cat S5)/components:$(cat S5)/flows python small.py small evaluate compute.threads=1 data_workers=1 export=float32 evaluate.smart_turn=false evaluate.max_dev_rows=50 > f32.log 2>&1
python /work/main/benchmarks/training.py > thr.log 2>&1
