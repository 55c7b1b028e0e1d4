//! The files of `shaders/broadcast/`.

crate::kernels::embed_shaders! {
    "broadcast":
    ATTENTION = "attention",
    BATCH = "batch",
    BLUR = "blur",
    INVERSE = "inverse",
    LDPC = "ldpc",
    MIN_NORM = "min_norm",
    POLICY = "policy",
    QAM = "qam",
    RADIO = "radio",
    SIMPLEX = "simplex",
    SSIM = "ssim",
    WEIGHTS = "weights",
}
