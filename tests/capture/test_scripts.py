"""Small scripts whose figures are worked by hand."""

import hopcast
import pytest
from google.protobuf import proto
from hopcast.capture.chakra import message_classes

MIB = 1 << 20
GIB = 1 << 30


def calls_of(summary):
    return {(each["op"], each["ranks"], each["bytes"]): each["calls"] for each in summary["messages"]}


def nodes_of(folder):
    classes = message_classes()
    with (folder / "capture.0.et").open("rb") as file:
        proto.parse_length_prefixed(classes["Metadata"], file)
        return list(iter(lambda: proto.parse_length_prefixed(classes["Node"], file), None))


def test_a_ddp_script_that_loops_for_ever_gives_its_flops_bytes_and_peak(captured):
    summary = hopcast.trace(
        captured("""
        model = nn.parallel.DistributedDataParallel(nn.Linear(4096, 8192, bias=False).cuda())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        x = torch.randn(1024, 4096, device="cuda")
        while True:
            loss = model(x).sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            assert torch.isfinite(loss) and loss.item() == 1 and dist.get_backend() == "nccl"
        """)
    )
    assert calls_of(summary) == {("all_reduce", 2, 128 * MIB): 1}
    (rank,) = summary["recorded_ranks"]
    # The input needs no gradient, so there are two products.
    assert rank["gemm_flops"] == 2 * (2 * 1024 * 4096 * 8192)
    # The weight, its gradient and its bucket, and the input.
    assert rank["peak_memory_gib"] * GIB == pytest.approx((3 * 128 + 16) * MIB, abs=4096)
    assert summary["assumptions"] == [
        "the other ranks hold the same counts and sizes as the captured one (train.py, line 5)",
        "a number that is read from the GPU, such as the loss, is 1 and finite (train.py, line 13)",
    ]


def test_products_and_convolutions_have_the_flops_that_pytorch_counts(captured):
    folder = captured("""
        model = nn.Sequential(
            nn.Conv2d(8, 32, 3, stride=2, padding=1), nn.Conv2d(32, 64, 5, dilation=2),
            nn.ConvTranspose2d(64, 16, 4, 2), nn.Flatten(2), nn.Conv1d(16, 8, 7, stride=3), nn.LazyLinear(64),
        ).cuda()
        model(torch.randn(4, 8, 64, 64, device="cuda"))
        optimizer = torch.optim.AdamW(model.parameters())
        while True:
            y = model(torch.randn(4, 8, 64, 64, device="cuda"))
            (y @ y.mT).sum().backward()
            optimizer.step()
        """)
    counted = sum(each.int64_val for node in nodes_of(folder) for each in node.attr if each.name == "num_ops")
    assert hopcast.trace(folder)["recorded_ranks"][0]["gemm_flops"] == counted > 0


OVERLAP = """
    weight = nn.Parameter(torch.empty(8192, 8192, device="cuda", dtype=torch.bfloat16))
    optimizer = torch.optim.SGD([weight])
    message = torch.empty(1 << 27, device="cuda")
    side = torch.cuda.Stream()
    while True:
        {start}
        for _ in range(8):
            weight.detach() @ weight.detach()
        {end}
        optimizer.step()
    """


@pytest.mark.parametrize(
    ("start", "end", "is_hidden"),
    [
        ("dist.all_reduce(message)", "", False),
        ("work = dist.all_reduce(message, async_op=True)", "work.wait()", True),
        ("dist.all_reduce(message, async_op=True).wait()", "", False),
        ("with torch.cuda.stream(side): dist.all_reduce(message)", "torch.cuda.synchronize()", True),
        ("with side: dist.all_reduce(message); torch.cuda.default_stream().wait_stream(side)", "", False),
    ],
)
def test_streams_and_waits_decide_what_is_exposed(captured, start, end, is_hidden):
    step = hopcast.simulate(cluster="dgx-h100", trace=captured(OVERLAP.format(start=start, end=end), ranks=8))
    alone = hopcast.collective(cluster="dgx-h100", op="all_reduce", sizes=512 * MIB)["points"][0]["time_us"] / 1e6
    assert step["exposed_comm_s"] == pytest.approx(0 if is_hidden else alone, abs=0.1 * alone)
    assert step["priced_by_bytes_share"] == 0


def test_a_pipeline_is_captured_by_one_rank_of_each_stage_wherever_they_lie(captured):
    folder = captured(
        """
        mesh = dist.init_device_mesh("cuda", (2, 3, 4), mesh_dim_names=("dp", "pp", "tp"))
        group, stage = mesh["pp"].get_group(), mesh["pp"].get_local_rank()
        rows = [1024]
        if stage > 0:
            dist.recv_object_list(rows, group=group, group_src=stage - 1, device="cuda")
        if stage < 2:
            dist.send_object_list([2 * rows[0]], group=group, group_dst=stage + 1, device="cuda")
        optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1, device="cuda"))])
        while True:
            x = torch.empty(rows[0], 256, device="cuda")
            if stage > 0:
                dist.recv(x, group=group, group_src=stage - 1)
            if stage < 2:
                dist.send(torch.cat([x, x]), group=group, group_dst=stage + 1)
            dist.all_reduce(x, group=mesh["dp"].get_group())
            optimizer.step()
        """,
        ranks=24,
    )
    assert [rank["rank"] for rank in hopcast.trace(folder)["recorded_ranks"]] == [0, 4, 8]
    # Eight pipelines each send twice.
    sends = {
        kind[2]: calls
        for kind, calls in calls_of(hopcast.simulate(cluster="dgx-h100:3", trace=folder)).items()
        if kind[0] == "send"
    }
    assert sends == {2 * MIB: 8, 4 * MIB: 8}


def test_shapes_follow_the_data_where_it_is_known_and_a_stated_assumption_where_not(captured):
    summary = hopcast.trace(
        captured("""
        weight = nn.Parameter(torch.randn(1000, 1024).cuda())
        optimizer = torch.optim.SGD([weight])
        while True:
            tokens = torch.arange(1000).cuda()
            dist.all_reduce(weight.detach()[tokens % 4 == 0])
            dist.all_reduce(weight.detach()[weight[:, 0] > 0].half())
            dist.all_reduce(weight.detach()[weight[:, :8].argmax(1) == 3][:, :1].clone())
            optimizer.step()
        """)
    )
    assert {size for _, _, size in calls_of(summary)} == {250 * 4096, 1000 * 2048, 125 * 4}
    assert [each.rpartition(" (")[2] for each in summary["assumptions"]] == ["train.py, line 10)", "train.py, line 11)"]


def test_a_step_has_every_optimizer_and_every_micro_batch(captured):
    summary = hopcast.trace(
        captured("""
        layers = [nn.Linear(512, 512, bias=False, device="cuda") for _ in range(2)]
        optimizers = [torch.optim.Adam(layer.parameters()) for layer in layers]
        scaler = torch.amp.GradScaler()
        while True:
            for _ in range(3):
                with torch.autocast("cuda"):
                    scaler.scale(layers[1](layers[0](torch.ones(64, 512, device="cuda"))).float().sum()).backward()
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
        """)
    )
    assert summary["recorded_ranks"][0]["gemm_flops"] == 3 * 5 * (2 * 64 * 512 * 512)


def test_a_script_without_an_optimizer_or_a_steady_step_says_so(captured):
    summary = hopcast.trace(
        captured("""
        weight = torch.ones(512, 512, device="cuda", requires_grad=True)
        for rows in range(1, 100):
            (torch.ones(rows, 512, device="cuda") @ weight).sum().backward()
        """)
    )
    assert "each backward pass is taken for a step" in summary["assumptions"][0]
    assert summary["assumptions"][1] == "no two steps in a row were alike, so step 8 stands for all"
    assert summary["recorded_ranks"][0]["gemm_flops"] == 2 * (2 * 8 * 512 * 512)


def test_a_model_that_fits_only_once_it_is_sharded_does_not_fit(captured):
    folder = captured(
        """
        model = nn.Sequential(*(nn.Linear(32768, 32768, bias=False) for _ in range(24))).cuda()
        for layer in (*model, model):
            dist.fsdp.fully_shard(layer)
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            model(torch.ones(8, 32768, device="cuda")).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
        ranks=64,
    )
    step = hopcast.simulate(cluster="dgx-h100:8", trace=folder)
    assert step["peak_memory_gib"] < 30 and not step["fits"]
    assert hopcast.simulate(cluster="dgx-b200:8", trace=folder)["fits"]


def test_a_step_lasts_until_every_optimizer_has_updated(captured):
    summary = hopcast.trace(
        captured("""
        critic, generator = (nn.Linear(512, 512, bias=False, device="cuda") for _ in range(2))
        optimizers = {layer: torch.optim.Adam(layer.parameters()) for layer in (critic, generator)}
        while True:
            for layer in [critic] * 5 + [generator]:
                layer(torch.ones(64, 512, device="cuda")).sum().backward()
                optimizers[layer].step()
        """)
    )
    assert summary["recorded_ranks"][0]["gemm_flops"] == 6 * 2 * (2 * 64 * 512 * 512)


def test_unknown_masks_select_something_and_find_no_nans(captured):
    summary = hopcast.trace(
        captured("""
        weight = nn.Parameter(torch.empty(8192, 1024, device="cuda"))
        optimizer = torch.optim.SGD([weight])
        while True:
            assert (weight > 0).any() and not weight.isnan().any() and not (~weight.isfinite()).any()
            assert 1000 < (torch.rand(8192, device="cuda") < 0.15).sum() < 1500
            assert weight[:, :8].argsort(descending=True)[:, :2].flatten().bincount().tolist() == [2048] * 8
            assert torch.tensor([*torch.arange(3, device="cuda")]).tolist() == [0, 1, 2]
            assert torch.ones(300_000).sum() == 300_000
            dist.all_reduce(torch.add(weight.detach(), 1, out=torch.empty(0, device="cuda")))
            optimizer.step()
        """)
    )
    assert calls_of(summary) == {("all_reduce", 2, 32 * MIB): 1}


def test_synchronised_batch_norm_in_a_static_graph_with_channels_last(captured):
    summary = hopcast.trace(
        captured("""
        model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.SyncBatchNorm(32)).to("cuda", memory_format=torch.channels_last)
        model = nn.parallel.DistributedDataParallel(model, static_graph=True, broadcast_buffers=False)
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            y = model(torch.randn(4, 8, 64, 64, device="cuda"))
            assert y.is_contiguous(memory_format=torch.channels_last)
            y.sum().backward()
            optimizer.step()
        """)
    )
    # Each rank's means, deviations and count; two sums for the backward pass; and the gradients.
    sizes = {"all_gather": [2 * (2 * 32 + 1) * 4], "all_reduce": [2 * 32 * 4, (32 * 8 * 9 + 3 * 32) * 4]}
    assert calls_of(summary) == {(op, 2, size): 1 for op in sizes for size in sizes[op]}
