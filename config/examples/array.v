// A 4×4 array for int8 layers. Each cell keeps one sum, and takes one term in a cycle.

module mac (
    input clock,
    input clear,
    input enable,
    input signed [7:0] left,
    input signed [7:0] left_zero,
    input signed [7:0] right,
    output signed [31:0] sum
);
  wire signed [8:0] centred = left - left_zero;
  wire signed [31:0] term = centred * right;
  reg signed [31:0] accumulator = 0;

  always @(posedge clock)
    if (clear) accumulator <= 0;
    else if (enable) accumulator <= accumulator + term;

  assign sum = accumulator;
endmodule

// The first of the four values on a bus has its lowest bits. Sums lie row by row.
module array (
    input clock,
    input clear,
    input enable,
    input [31:0] lefts,
    input [7:0] left_zero,
    input [31:0] rights,
    output [16*32-1:0] sums
);
  genvar i, j;
  for (i = 0; i < 4; i = i + 1) begin : row
    for (j = 0; j < 4; j = j + 1) begin : column
      mac unit (clock, clear, enable, lefts[8*i+:8], left_zero, rights[8*j+:8], sums[32*(4*i+j)+:32]);
    end
  end
endmodule

// `rounding: tflite`, for scales below 1: once after the multiplier, and once after the shift.
module requantizer (
    input signed [31:0] sum,
    input signed [31:0] multiplier,
    input signed [7:0] shift,
    input signed [7:0] zero_point,
    input signed [7:0] low,
    output signed [7:0] result
);
  wire [4:0] bits = -shift;
  wire signed [63:0] product = sum * multiplier;
  wire signed [63:0] high = (product + (64'sd1 <<< 30)) >>> 31;
  wire signed [63:0] half = (64'sd1 <<< bits) >>> 1;
  wire signed [63:0] rounded = high < 0 ? -((half - high) >>> bits) : (half + high) >>> bits;
  wire signed [63:0] moved = rounded + zero_point;

  assign result = moved < low ? low : moved > 127 ? 127 : moved;
endmodule
