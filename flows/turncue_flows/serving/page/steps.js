// Gathers the audio into the detector's steps of 80 ms.
registerProcessor("steps", class extends AudioWorkletProcessor {
  step = new Float32Array(Math.round(0.08 * sampleRate));
  filled = 0;

  process([[samples = new Float32Array(128)]]) {
    for (const sample of samples) {
      this.step[this.filled++] = sample;
      if (this.filled === this.step.length) {
        this.port.postMessage(this.step);
        this.filled = 0;
      }
    }
    return true;
  }
});
