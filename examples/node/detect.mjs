// Find things in a photo, from the .proto file alone: npm install && node detect.mjs DETECTOR PHOTO
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [model, photo] = process.argv.slice(2);
const proto = fileURLToPath(new URL("../../protos/inference/inference.proto", import.meta.url));
const { inference } = grpc.loadPackageDefinition(protoLoader.loadSync(proto));
const client = new inference.GRPCInferenceService(
  process.env.NPUMUX_SERVER ?? "127.0.0.1:8001",
  grpc.credentials.createInsecure(),
  { "grpc.enable_http_proxy": 0 },
);

const request = {
  modelName: model,
  parameters: { detect: { boolParam: true } },
  inputs: [{ datatype: "BYTES", shape: [1], contents: { bytesContents: [readFileSync(photo)] } }],
  outputs: [{ name: "boxes" }, { name: "scores" }, { name: "labels" }],
};
const infer = promisify(client.modelInfer).bind(client);
const reply = await infer(request, { deadline: Date.now() + 30_000 });
client.close();

// Numbers are little-endian, and each string follows the four bytes of its length.
const [boxes, scores, labels] = reply.rawOutputContents;
for (let n = 0, at = 0; at < labels.length; n++) {
  const end = at + 4 + labels.readUInt32LE(at);
  const box = [0, 1, 2, 3].map((side) => Math.round(boxes.readFloatLE(16 * n + 4 * side)));
  console.log(labels.toString("utf8", at + 4, end), scores.readFloatLE(4 * n).toFixed(2), ...box);
  at = end;
}
