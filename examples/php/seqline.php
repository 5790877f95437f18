<?php
// All that a site needs to talk to Seqline.

declare(strict_types=1);

function setting(string $name): string
{
    return getenv($name) ?: throw new RuntimeException("$name is not set: see README.md");
}

/** Says whether Seqline took it. */
function seqline_post(string $path, array $body): bool
{
    $context = stream_context_create(['http' => [
        'method' => 'POST',
        'header' => ['Authorization: Bearer ' . setting('SEQLINE_API_KEY'), 'Content-Type: application/json'],
        'content' => json_encode($body, JSON_THROW_ON_ERROR),
        'timeout' => 2,
    ]]);
    if (@file_get_contents(setting('SEQLINE_URL') . "/v1/$path", false, $context) !== false) {
        return true;
    }
    error_log(error_get_last()['message']);
    return false;
}

/** Whether the present request is Seqline's, as Standard Webhooks specifies. */
function is_from_seqline(): bool
{
    $id = $_SERVER['HTTP_WEBHOOK_ID'] ?? '';
    $time = $_SERVER['HTTP_WEBHOOK_TIMESTAMP'] ?? '';
    $key = base64_decode(substr(setting('SEQLINE_BACKEND_SECRET'), strlen('whsec_')));
    $ours = 'v1,' . base64_encode(hash_hmac('sha256', "$id.$time." . file_get_contents('php://input'), $key, true));
    $theirs = explode(' ', $_SERVER['HTTP_WEBHOOK_SIGNATURE'] ?? '');
    return abs(time() - (int) $time) <= 300 && array_filter($theirs, fn (string $one) => hash_equals($ours, $one));
}
