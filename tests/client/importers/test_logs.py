import numpy as np
import pytest

from tests.client.importers.reading import listed, only, read
from tiletune import Refusal

HIP = "hipblaslt-bench -m 96 -n 7 -k 32 --transA T --transB N --lda 32 --ldb 32 --ldc 96 --ldd 96"
ROC = "./rocblas-bench -f gemm_strided_batched -m 96 -n 7 -k 32 --batch_count 4"


@pytest.mark.parametrize("letters", ["NN", "NT", "TN", "TT"])
def test_the_swap_gives_the_bytes_that_blas_gives(letters):
    m, n, k = 5, 3, 4
    a, b = np.arange(m * k), np.arange(k * n) ** 2
    blas_a = a.reshape((k, m), order="F").T if letters[0] == "T" else a.reshape((m, k), order="F")
    blas_b = b.reshape((n, k), order="F").T if letters[1] == "T" else b.reshape((k, n), order="F")
    (entry,) = read(f"hipblaslt-bench -m {m} -n {n} -k {k} --transA {letters[0]} --transB {letters[1]}").entries
    p = entry.problem
    our_a = b.reshape(p.k, p.m).T if p.trans_a else b.reshape(p.m, p.k)
    our_b = a.reshape(p.n, p.k).T if p.trans_b else a.reshape(p.k, p.n)
    assert (our_a @ our_b).ravel().tolist() == (blas_a @ blas_b).ravel(order="F").tolist()


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("GemmTunableOp_Half_TN,tn_96_7_32", "7x96x32 f16>f16 trans_b"),
        ("GemmAndBiasTunableOp_tf32_NT,nt_96_7_32_ld_96_7_96,Default,inf", "7x96x32 tf32>tf32 bias trans_a"),
        ("GemmStridedBatchedTunableOp_BFloat16_NN,nn_96_7_32_B_5_ld_96_32_96", "7x96x32 bf16>bf16 batch=5"),
        (
            "ScaledGemmTunableOp_Float8_e5m2fnuz_Float8_e4m3fnuz_Half_TN,tn_96_7_32_ld_32_32_96_rw_1_bias_Half",
            "7x96x32 e5m2fnuz>f16 b_dtype=e4m3fnuz bias scale=row_column trans_b",
        ),
        (f"{HIP} --bias_type f32_r --alpha 1.000000 --beta 0.000000", "7x96x32 f16>f16 trans_b"),
        (f"{HIP} --bias_vector --activation_type gelu --beta -1", "7x96x32 f16>f16 activation=gelu beta bias trans_b"),
        (
            f"{HIP} --a_type f8_r --b_type bf8_r --d_type bf16_r --scaleA s --scaleB s",
            "7x96x32 e5m2>bf16 b_dtype=e4m3 scale=tensor trans_b",
        ),
        (f"   12 HIP_VISIBLE_DEVICES=1 /opt/bin/{HIP}", "7x96x32 f16>f16 trans_b *12"),
        (f"{ROC} -r h", "7x96x32 f16>f16 accumulate=f16 batch=4"),
        (f"{ROC} --stride_a 0 --stride_b 224 --alpha 0.5", "7x96x32 f32>f32 alpha batch=4 shared_b"),
        (
            "- {rocblas_function: rocblas_sgemm, transA: 'T', M: 96, N: 7, K: 32, call_count: 9}",
            "7x96x32 f32>f32 trans_b *9",
        ),
        ("- {function: matmul, M: 96, N: 7, K: 32, transB: T, bias_vector: true}", "7x96x32 f16>f16 bias trans_a"),
    ],
)
def test_a_logged_call(line, outcome):
    assert only(line) == outcome


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("GemmTunableOp_double_TN,tn_96_7_32", "'double' is unsupported"),
        ("GemmTunableOp_Half_TN,tn_96_*_32", "not a signature"),
        ("GemmTunableOp_Half_TN,tn_96_7_32_ld_32_64_96", "A are 64 elements apart, not 32"),
        ("GemmTunableOp_Half_TN,tn_96_0_32", "nothing to compute"),
        (f"{HIP} --b_type f8_r", "only fp8 types can be mixed"),
        (f"{HIP} --gradient", "gradient"),
        (f"{HIP} --scaleA 3", "block scales"),
        ("hipblaslt-bench -m 96 -n 7", "does not give k"),
        ("rocblas-bench -f gemv -m 96 -n 7", "gemv is not"),
        (f"{ROC} --stride_b 0", "matrices of the row-major A"),
    ],
)
def test_an_unsupported_call_says_why(line, reason):
    assert reason in only(line)


def test_a_log_counts_its_calls_and_lists_other_lines():
    workload = read(f"{HIP}\nloading weights\n\n{HIP} --iters 5\n{HIP}\n", bias=True)
    assert (listed(workload), [skipped.line for skipped in workload.skipped]) == (["7x96x32 f16>f16 trans_b *3"], [2])
    assert only("Validator,PT_VERSION,2.9.0\nGemmTunableOp_Half_NN,nn_8_4_2,Default,0.1\n") == "4x8x2 f16>f16"
    with pytest.raises(Refusal, match="mixes"):
        read(f"{HIP}\nGemmTunableOp_Half_NN,nn_8_4_2\n")


def trace(compute="", a="rows=96 cols=32 ld=96", b="rows=32 cols=7 ld=32", d="rows=96 cols=7 ld=96", beta=0):
    operands = (f"{x}=0X7F10 {x}desc=[type=R_16BF {layout}]" for x, layout in zip("ABCD", (a, b, d, d), strict=True))
    head = "[2026-01-01 00:00:00][cublasLt][1][Trace][cublasLtTSTMatmul]"
    return f"{head} {' '.join(operands)} computeDesc=[computeType=COMPUTE_32F {compute}] beta={beta} stream=0X0\n"


def test_cublaslt_traces():
    log = [
        "[2026-01-01 00:00:00][cublasLt][1][Api][cublasLtMatmulDescCreate] computeType=COMPUTE_32F\n",
        trace("aScalePointer=0x0"),
        trace("transa=OP_T epilogue=EPILOGUE_RELU_BIAS biasPointer=0x10", a="rows=32 cols=96 ld=32"),
        trace("transa=OP_T epilogue=EPILOGUE_RELU_BIAS biasPointer=0x20", a="rows=32 cols=96 ld=32"),
        trace("aScalePointer=0x30", b="rows=32 cols=7 ld=7 order=ORDER_ROW", beta="?"),
        trace(d="rows=96 cols=7 ld=7 order=ORDER_ROW"),
        trace("epilogue=EPILOGUE_DGELU"),
        trace("aScalePointer=0x30 aScaleMode=VEC32_UE8M0"),
        trace()[:120],
    ]
    workload = read("".join(log))
    assert listed(workload) == [
        "7x96x32 bf16>bf16",
        "7x96x32 bf16>bf16 activation=relu bias trans_b *2",
        "7x96x32 bf16>bf16 beta scale=tensor trans_a",
        "96x7x32 bf16>bf16 trans_a trans_b",
    ]
    assert [skipped.line for skipped in workload.skipped] == [7, 8, 9]


def test_cutlass_swaps_only_a_column_major_output():
    workload = read(
        "tag,OperationKind,m,n,k,A,B,C,D,beta,batch_count,accum\n"
        "x,gemm,96,7,32,f16:row,f16:column,void:column,f32:column,0,1,f32\n"
        "y,gemm,96,7,32,f16:row,f16:column,void:column,f32:column,0,1,f32\n"
        "x,gemm,96,7,32,fe4m3:column,fe5m2:row,f16:row,f16:row,1,2,f32\n"
        "x,spgemm,96,7,32,f16:row,f16:row,f16:row,f16:row,0,1,f32\n"
        "x,gemm,96,7,32,s8:nk32,s8:tk32,s8:nk32,s8:nk32,0,1,s32\n"
    )
    assert listed(workload) == ["7x96x32 f16>f32 trans_b", "96x7x32 e4m3>f16 b_dtype=e5m2 batch=2 beta trans_a"]
    assert [skipped.line for skipped in workload.skipped] == [5, 6]


def test_lists_that_look_alike():
    bare = "M,N,K\n96,7,32\n"
    assert only(bare, dtype="f16") == "96x7x32 f16>f16"
    assert only(bare, dtype="f16", format="aiter") == "96x7x32 f16>f16 trans_b"
    assert only(bare, "bf16_untuned_gemm.csv") == "96x7x32 bf16>bf16 trans_b"
    assert only("m,n,k,count\n96,7,32,2\n", "tuned_gemms.csv", dtype="f16") == "96x7x32 f16>f16 *2"
    assert only("B,M,N,K\n2, 96,\t7, 32\n", dtype="f16") == "96x7x32 f16>f16 batch=2 trans_b"
    assert only("M,N,K,q_dtype_w\n96,7,32,torch.int8\n") == "96x7x32 s8>bf16 scale=row_column trans_b"
    assert "preshuffled" in only("M,N,K,dtype,bpreshuffle\n96,7,32,torch.float16,True\n")
    assert only("m,n,k,a_t,b_t\n96,7,32,true,false\n", dtype="f16") == "7x96x32 f16>f16 trans_b"
    assert only("m,n,k,transA,transB\n96,7,32,N,T\n", dtype="f16", format="deepbench") == "7x96x32 f16>f16 trans_a"
    with pytest.raises(Refusal, match="block scales"):
        read(bare, "a8w8_blockscale_untuned_gemm.csv")
