/** The public surface of `seqline/files`. */

export { Files, type FilesEvents, type FilesOptions } from "./files.js";
export type { Attachment, Upload, UploadOptions } from "./upload.js";
