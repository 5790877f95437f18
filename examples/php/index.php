<?php
// The site's routes. It keeps its own login and its own notes; Seqline only says when to look.

declare(strict_types=1);

require __DIR__ . '/seqline.php';

const NOTES = 'notes.jsonl';

function answer(mixed $body, int $status = 200): never
{
    http_response_code($status);
    header('Content-Type: application/json');
    exit(json_encode($body, JSON_THROW_ON_ERROR));
}

function field(string $name, string $pattern): string
{
    $value = $_POST[$name] ?? null;
    return is_string($value) && preg_match($pattern, $value) ? $value : answer("check the field $name", 400);
}

function name_in(string $field): string
{
    return strtolower(field($field, '/^\w{1,30}$/D'));
}

session_start(['cookie_httponly' => true, 'cookie_samesite' => 'Lax', 'use_strict_mode' => true]);
$user = $_SESSION['user'] ?? null;

switch ($_SERVER['REQUEST_METHOD'] . ' ' . parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH)) {
    case 'GET /':
        require __DIR__ . '/page.php';
        break;

    case 'POST /login':
        // Your own login goes here. This one believes any name.
        session_regenerate_id(true);
        $_SESSION['user'] = name_in('name');
        header('Location: /', true, 303);
        break;

    case 'POST /logout':
        // The session goes first, since the revocation has Seqline ask about it again.
        session_destroy();
        if ($user !== null) {
            seqline_post('revocations', ['user' => $user]);
        }
        header('Location: /', true, 303);
        break;

    case 'POST /seqline':
        // The question carries the browser's cookie, so the session above is the visitor's.
        is_from_seqline() ? answer(['sub' => $user]) : answer('bad signature', 403);

    case 'GET /notes':
        $user ?? answer('sign in first', 401);
        $notes = array_map('json_decode', is_file(NOTES) ? file(NOTES) : []);
        answer(array_values(array_filter($notes, fn (object $note) => $note->to === $user)));

    case 'POST /notes':
        $user ?? answer('sign in first', 401);
        $note = ['from' => $user, 'to' => name_in('to'), 'text' => field('text', '/^.{1,200}$/uD')];
        file_put_contents(NOTES, json_encode($note) . "\n", FILE_APPEND | LOCK_EX);
        answer(['notified' => seqline_post("channels/user:{$note['to']}/messages", ['data' => 'notes'])], 201);

    default:
        answer('no such page', 404);
}
