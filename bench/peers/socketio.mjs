// Socket.IO with rooms, on WebSocket alone, tuned as its performance guide says.
import { createServer } from "node:http";
import { Server } from "socket.io";

const http = createServer();
const io = new Server(http, { transports: ["websocket"], serveClient: false });

io.engine.on("connection", (raw) => {
  raw.request = null;
});
io.on("connection", (socket) => {
  const { room, subscribes } = socket.handshake.auth;
  if (subscribes) socket.join(room);
  else socket.on("m", (data) => io.to(room).emit("m", data));
});
http.listen(Number(process.argv[2]), "127.0.0.1", 4096);
