export interface Call<Argument> {
  argument: Argument;
  finish(snapshot?: { cursor?: string }): void;
  fail(): void;
}

/** A callback whose calls last until the test ends them. */
export function slowCallback<Argument>() {
  const calls: Call<Argument>[] = [];
  const callback = (argument: Argument) =>
    new Promise<{ cursor?: string } | undefined>((finish, reject) => {
      calls.push({ argument, finish, fail: () => reject(new Error("the backend is down")) });
    });
  return { calls, callback };
}
