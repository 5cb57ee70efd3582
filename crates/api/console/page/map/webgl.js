// Draws all the points in one call. They are uploaded once, so a pan or a zoom sends four numbers.

import { h } from "../dom.js";
import { channels } from "./colours.js";

const VERTEX = `#version 300 es
layout(location = 0) in vec2 position;
layout(location = 1) in vec4 colour;
uniform vec4 view;
uniform mediump float diameter;
out vec4 tint;
void main() {
  gl_Position = vec4(position * view.xy + view.zw, 0.0, 1.0);
  gl_PointSize = diameter + 1.0;
  tint = colour;
}`;

const FRAGMENT = `#version 300 es
precision mediump float;
uniform float diameter;
in vec4 tint;
out vec4 pixel;
void main() {
  float inside = (0.5 - length(gl_PointCoord - 0.5)) * (diameter + 1.0);
  pixel = vec4(tint.rgb, tint.a * clamp(inside, 0.0, 1.0));
}`;

/**
 * Gives nothing where WebGL 2 is missing, or is itself emulated and so slower than the software painter.
 * @param {Float32Array} positions @param {() => void} onLoss @returns {Painter | undefined}
 */
export function webglPainter(positions, onLoss) {
  const canvas = h("canvas", { "data-painter": "webgl" });
  const options = { alpha: false, antialias: false, depth: false, failIfMajorPerformanceCaveat: true };
  const gl = /** @type {WebGL2RenderingContext | null} */ (canvas.getContext("webgl2", options));
  const program = gl && !isEmulated(gl) && link(gl);
  if (!gl || !program) return undefined;
  canvas.addEventListener("webglcontextlost", onLoss);
  const [view, size] = ["view", "diameter"].map((name) => gl.getUniformLocation(program, name));
  gl.useProgram(program);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA);

  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.bufferData(gl.ARRAY_BUFFER, positions, gl.STATIC_DRAW);
  gl.vertexAttribPointer(0, 2, gl.FLOAT, false, 0, 0);
  // The colours' buffer stays bound from here on.
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.bufferData(gl.ARRAY_BUFFER, 2 * positions.length, gl.DYNAMIC_DRAW);
  gl.vertexAttribPointer(1, 4, gl.UNSIGNED_BYTE, true, 0, 0);
  [0, 1].forEach((attribute) => gl.enableVertexAttribArray(attribute));

  return {
    canvas,
    setColours: (colours) => gl.bufferSubData(gl.ARRAY_BUFFER, 0, colours),
    paint({ left, top, scale, diameter, background }) {
      const [{ width, height }, [red, green, blue]] = [canvas, channels(background)];
      gl.viewport(0, 0, gl.drawingBufferWidth, gl.drawingBufferHeight);
      gl.clearColor(red / 255, green / 255, blue / 255, 1);
      gl.clear(gl.COLOR_BUFFER_BIT);
      gl.uniform4f(
        view,
        (2 * scale) / width,
        (-2 * scale) / height,
        (2 * left) / width - 1,
        1 - (2 * top) / height,
      );
      gl.uniform1f(size, diameter);
      gl.drawArrays(gl.POINTS, 0, positions.length / 2);
    },
    // A page may hold only a few contexts.
    close() {
      canvas.removeEventListener("webglcontextlost", onLoss);
      gl.getExtension("WEBGL_lose_context")?.loseContext();
    },
  };
}

/** Not every browser counts emulation as a performance caveat. @param {WebGL2RenderingContext} gl */
function isEmulated(gl) {
  const name = gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER;
  return /SwiftShader|llvmpipe|Basic Render/.test(gl.getParameter(name));
}

/** @param {WebGL2RenderingContext} gl */
function link(gl) {
  const program = gl.createProgram();
  for (const kind of [gl.VERTEX_SHADER, gl.FRAGMENT_SHADER]) {
    const shader = gl.createShader(kind);
    if (!shader) return undefined;
    gl.shaderSource(shader, kind === gl.VERTEX_SHADER ? VERTEX : FRAGMENT);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  return gl.getProgramParameter(program, gl.LINK_STATUS) ? program : undefined;
}
