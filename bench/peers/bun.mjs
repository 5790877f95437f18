// Bun's built-in pub/sub, which is uWebSockets. It stores nothing, checks no token and adds no envelope.
const server = Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.argv[2]),
  fetch(request, server) {
    const [, role, channel] = new URL(request.url).pathname.split("/");
    return server.upgrade(request, { data: { role, channel } }) ? undefined : new Response(null, { status: 400 });
  },
  websocket: {
    perMessageDeflate: false,
    open(socket) {
      if (socket.data.role === "sub") socket.subscribe(socket.data.channel);
      socket.send("ready");
    },
    message(socket, message) {
      server.publish(socket.data.channel, message);
    },
  },
});
