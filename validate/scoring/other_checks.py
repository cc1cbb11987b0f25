"""Published results that no constant is fitted to, beside their predictions. Tests in C++ hold each to a tolerance."""

import json
import subprocess

from reference import score
from scoring import figures, runs, tables

# arXiv:2609.40093 has one socket with DDR5-4800, and two GPUs on each host bridge.
THUNDEREP_MACHINE = {"cpu_sockets": 1, "gpus_per_bridge": 2, "host_bridge_gb_s": 71, "memory_channel_gb_s": 38.4}
THUNDEREP_GPUS = 6
THUNDEREP_BYTES = 1e9

# github.com/deepseek-ai/DeepGEMM/pull/316: hidden, expert width, experts, tokens, microseconds and speed-up.
FUSED_LAYERS = [
    (4096, 2048, 256, 512, 146.5, 1.73),
    (4096, 2048, 256, 8192, 1283.1, 1.56),
    (4096, 2048, 256, 32768, 4855.5, 1.62),
    (7168, 3072, 384, 512, 369.6, 1.54),
    (7168, 3072, 384, 8192, 2818.5, 1.5),
    (7168, 3072, 384, 32768, 10655.2, 1.54),
]


def ask(program: str, line: str, cluster: str | score.Json) -> score.Json:
    machine = cluster if isinstance(cluster, str) else json.dumps(cluster)
    argv = [program, *line.split(), "--cluster", machine, "--json"]
    done = subprocess.run(argv, cwd=figures.ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise runs.ScoringError(f"the program refused '{line}': {done.stderr.strip()}")
    answer: score.Json = json.loads(done.stdout)
    return answer


def deepseek_training(program: str) -> tables.Row:
    answer = ask(program, "simulate --model deepseek-v3 --job examples/deepseek-v3.json", "hgx-h800:256")
    step = answer["step_time_s"]
    return [
        "DeepSeek-V3 on 2,048 H800 (arXiv:2505.09343): step, and bubble",
        "19.93 s, 10.3%",
        f"{step:.2f} s, {answer['breakdown_s']['bubble'] / step:.1%}",
    ]


def deepseek_serving(program: str) -> tables.Row:
    line = "simulate --model deepseek-v3 --framework deepseek --precision fp8 --seq-len 4096"
    prefill = ask(program, f"{line} --phase prefill --global-batch 128 --ep 32", "hgx-h800:4")
    decode = ask(program, f"{line} --phase decode --global-batch 16384 --ep 128", "hgx-h800:16")
    return [
        "Its prefill on 32 H800 and its decode on 128 (github.com/deepseek-ai/profile-data), tokens/s a GPU",
        "7,839, 2,324",
        f"{prefill['tokens_per_s_per_gpu']:,.0f}, {decode['tokens_per_s_per_gpu']:,.0f}",
    ]


def thunderep(program: str) -> list[tables.Row]:
    hidden = 4096
    bytes_per_token = 2 * hidden
    tokens = round(THUNDEREP_BYTES / THUNDEREP_GPUS / bytes_per_token)
    line = f"moe --hidden {hidden} --experts 12 --top-k 2 --tokens {tokens} --backend"
    gathers, scatters = [], []
    for gpu in ("rtx-4090", "rtx-5090"):
        machine = {"gpu": gpu, "gpus_per_node": THUNDEREP_GPUS, **THUNDEREP_MACHINE}
        nccl = ask(program, f"{line} all-gather", machine)
        thunder = ask(program, f"{line} thunderep", machine)
        gathers.append(f"{nccl['dispatch_us'] / thunder['dispatch_us']:.2f}x")
        scatters.append(f"{nccl['combine_us'] / thunder['combine_us']:.2f}x")
    title = "ThunderEP (arXiv:2609.40093), all-gather of 1 GB over NCCL's, on 6 RTX 4090 and 6 RTX 5090"
    return [
        [title, "1.27x, 1.53x", ", ".join(gathers)],
        ["The same for reduce-scatter", "0.99x, 1.06x", ", ".join(scatters)],
    ]


def fused_layer(program: str) -> tables.Row:
    time_errors, gain_errors = [], []
    for hidden, width, experts, tokens, measured_us, measured_gain in FUSED_LAYERS:
        line = f"moe --hidden {hidden} --expert-ffn-hidden {width} --experts {experts} --tokens {tokens} --top-k 6"
        line += " --expert-weights fp4 --backend deepep --overlap"
        plain_us = ask(program, f"{line} none", {"gpu": "b200"})["layer_us"]
        fused_us = ask(program, f"{line} waves", {"gpu": "b200"})["layer_us"]
        time_errors.append(score.error(fused_us, measured_us))
        gain_errors.append(score.error(plain_us / fused_us, measured_gain))
    return [
        "DeepGEMM's fused MoE layer on 8 B200, 512 to 32,768 tokens: time, and speed-up",
        f"{len(FUSED_LAYERS)} layers",
        f"At worst {max(time_errors):.1f}% and {max(gain_errors):.1f}% off",
    ]


def table(program: str) -> list[tables.Row]:
    heading = ["Case", "Measured", "Predicted"]
    return [heading, deepseek_training(program), deepseek_serving(program), *thunderep(program), fused_layer(program)]
