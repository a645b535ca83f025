// Runs array.v over the files of `--export hex`, tile by tile, and dumps what it computes.

module bench;
  parameter M = 16, K = 1024, N = 16;  // M and N are multiples of 4.
  parameter CHANNELS = 1;  // N if each column has its own bias and scale.
  parameter LOW = -128;  // The zero point, for a ReLU.

  reg [7:0] left[0:M*K-1], right[0:K*N-1], shift[0:CHANNELS-1], left_zero[0:0], zero_point[0:0];
  reg [31:0] bias[0:CHANNELS-1], multiplier[0:CHANNELS-1];
  reg [31:0] sums[0:M*N-1];
  reg [7:0] results[0:M*N-1];

  reg clock = 0, clear = 0, enable = 0;
  reg [31:0] lefts, rights, sum;
  wire [16*32-1:0] tile;
  wire [7:0] result;
  integer top, first, k, i, j, channel, address;

  array cells (clock, clear, enable, lefts, left_zero[0], rights, tile);
  requantizer scaler (sum, multiplier[channel], shift[channel], zero_point[0], LOW[7:0], result);

  task tick;
    begin
      #1 clock = 1;
      #1 clock = 0;
    end
  endtask

  initial begin
    $readmemh("left.hex", left);
    $readmemh("left_zero_point.hex", left_zero);
    $readmemh("right.hex", right);
    $readmemh("bias.hex", bias);
    $readmemh("multiplier.hex", multiplier);
    $readmemh("shift.hex", shift);
    $readmemh("zero_point.hex", zero_point);

    for (top = 0; top < M; top = top + 4)
      for (first = 0; first < N; first = first + 4) begin
        clear = 1;
        tick;
        clear = 0;
        for (k = 0; k < K; k = k + 1) begin
          for (i = 0; i < 4; i = i + 1) begin
            lefts[8*i+:8] = left[(top+i)*K+k];
            rights[8*i+:8] = right[k*N+first+i];
          end
          enable = 1;
          tick;
        end
        enable = 0;
        for (i = 0; i < 4; i = i + 1)
          for (j = 0; j < 4; j = j + 1) begin
            channel = (first + j) % CHANNELS;
            address = (top + i) * N + first + j;
            sum = tile[32*(4*i+j)+:32] + bias[channel];
            #1 sums[address] = sum;
            results[address] = result;
          end
      end

    $writememh("device_sums.hex", sums);
    $writememh("device.hex", results);
  end
endmodule
