#dram = #ttnn.buffer_type<dram>
#l1 = #ttnn.buffer_type<l1>
#ids = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x32xui32, #dram>, <interleaved>>
#table = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<96x256xbf16, #dram>, <interleaved>>
#plain = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x8x!ttcore.tile<32x32, bf16>, #dram>, <interleaved>>
#held = #ttnn.ttnn_layout<(d0, d1, d2) -> (d0 * 32 + d1, d2), <1x4>, memref<1x2x!ttcore.tile<32x32, bf16>, #l1>,
    <width_sharded>, core_ranges = <[#ttnn.core_range<(0,0), (1,1)>]>>
#banked = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x12>, memref<8x1x!ttcore.tile<32x32, bfp_bf8>, #dram>, <width_sharded>>
#made = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x4>, memref<1x3x!ttcore.tile<32x32, bf16>, #l1>, <width_sharded>>
#sharded = #ttnn.matmul_multi_core_reuse_multi_cast_dram_sharded_program_config<
  in0_block_w = 2, per_core_m = 1, per_core_n = 3,
  fused_activation = #ttnn.unary_with_param<op_type = softplus, params = [2.000000e+00 : f32, 10.0 : f32]>>

module @model attributes {ttcore.system_desc = #ttcore.system_desc<[{arch = <wormhole_b0>}]>} {
  ttcore.device_module {
    builtin.module {
      ttcore.device @default_device = <workerGrid = #ttcore.grid<8x8, (d0, d1) -> (0, d0, d1)>>
      func.func @forward(%tokens: tensor<1x32xui32, #ids> {ttir.name = "tokens"} loc("in"), %words: tensor<96x256xbf16, #table>,
          %up: tensor<256x384x!ttcore.tile<32x32, bfp_bf8>, #banked>, %down: tensor<256x384xbf16, #plain>,
          %bias: tensor<256xbf16, #plain>) -> tensor<96x256xbf16, #plain> {
        %device = "ttnn.get_device"() <{mesh_shape = #ttnn<mesh_shape 1x1>}> : () -> !ttnn.device
        %0 = "ttnn.embedding"(%tokens, %words) : (tensor<1x32xui32, #ids>, tensor<96x256xbf16, #table>) -> tensor<1x32x256xbf16, #plain>
        %1 = "ttnn.to_memory_config"(%0) : (tensor<1x32x256xbf16, #plain>) -> tensor<1x32x256xbf16, #held> loc(#loc)
        "ttnn.deallocate"(%0) <{force = false}> : (tensor<1x32x256xbf16, #plain>) -> ()
        %2 = "ttnn.matmul"(%1, %up) <{matmul_program_config = #sharded, transpose_a = false,
            compute_config = #ttnn.device_compute_kernel_config<math_fidelity = hifi4, fp32_dest_acc_en = true>}>
            : (tensor<1x32x256xbf16, #held>, tensor<256x384x!ttcore.tile<32x32, bfp_bf8>, #banked>) -> tensor<1x32x384xbf16, #made>
        %3 = "ttnn.softmax"(%2) <{dimension = -1 : si32}> : (tensor<1x32x384xbf16, #made>) -> tensor<1x32x384xbf16, #plain>
        %4 = "ttnn.linear"(%3, %down, %bias) <{activation = "relu", transpose_b = true, matmul_program_config =
            #ttnn.matmul_multi_core_reuse_multi_cast_1d_program_config<compute_with_storage_grid_size = #ttnn.core_coord<4, 1>,
            in0_block_w = 4, per_core_m = 1, per_core_n = 2, fuse_batch = true, mcast_in0 = true, gather_in0 = false,
            hop_cores = #ttnn.core_range_set<>>}>
            : (tensor<1x32x384xbf16, #plain>, tensor<256x384xbf16, #plain>, tensor<256xbf16, #plain>) -> tensor<1x32x256xbf16, #plain>
        %5 = "ttnn.embedding_bw"(%tokens, %words, %4)
            : (tensor<1x32xui32, #ids>, tensor<96x256xbf16, #table>, tensor<1x32x256xbf16, #plain>) -> tensor<96x256xbf16, #plain>
        return %5 : tensor<96x256xbf16, #plain>
      }
    }
  }
}
#loc = loc("model.py":3:0)
